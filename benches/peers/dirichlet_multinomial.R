# Seconds for mixtures of 1 to 7 components on two cores, then each one's negative log evidence.
# Argument: counts.tsv
suppressMessages(library(DirichletMultinomial))
counts <- t(as.matrix(read.delim(commandArgs(TRUE)[1], row.names = 1, check.names = FALSE)))
seconds <- system.time(
  fits <- parallel::mclapply(7:1, dmn, count = counts, seed = 1, mc.cores = 2, mc.preschedule = FALSE)
)[["elapsed"]]
cat("\n", seconds, sprintf("%.2f", rev(sapply(fits, laplace))), "\n")
