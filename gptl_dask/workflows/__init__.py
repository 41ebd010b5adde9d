"""What the commands do: one public function each."""
