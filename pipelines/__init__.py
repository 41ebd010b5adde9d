"""The papers' simulation studies, as scripts on the public API."""
