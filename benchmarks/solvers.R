# Times the GPTL package on the arrays in a folder, and writes its answers there.
suppressMessages({
  library(Matrix)
  library(GPTL)
})
arguments <- commandArgs(TRUE)
setwd(arguments[1])
blocks <- as.integer(arguments[2])
size <- as.integer(arguments[3])
sweeps <- as.integer(arguments[4])
n <- as.integer(arguments[5])
p <- blocks * size
numbers <- function(name, count) readBin(name, "double", count)

entries <- array(numbers("xx", p * size), c(size, size, blocks))
xx <- entries[, , 1]
if (blocks > 1) xx <- as(bdiag(lapply(1:blocks, function(k) entries[, , k])), "generalMatrix")
ids <- paste0("v", 1:p)
dimnames(xx) <- list(ids, ids)
xy <- setNames(numbers("xy", p), ids)
prior <- setNames(numbers("prior", p), ids)
yy <- numbers("yy", 1)

timed <- function(name, job) {
  seconds <- system.time(answer <- job())[["elapsed"]]
  writeBin(c(seconds, as.vector(answer)), paste0(name, ".out"))
}
timed("gdes", function() GD(xx, xy, prior, nIter = sweeps, returnPath = TRUE, verbose = FALSE)[, sweeps])
timed("ridge", function() PR(xx, xy, prior, alpha = 0, returnPath = FALSE, verbose = FALSE)$B[, 1])
if (blocks > 1) {
  timed("net", function() PR(xx, xy, prior, alpha = 0.5, returnPath = FALSE, verbose = FALSE)$B[, 1])
}
timed("bmm", function() {
  fixed <- blocks > 1
  BMM(xx, xy, cbind(prior, 0), my = 0, vy = yy / (n - 1), n = n, nIter = 200, burnIn = 50,
      fixVarE = fixed, fixVarB = rep(fixed, 2), verbose = FALSE)$b
})
