# Seconds for one simulation of a negative binomial goodness-of-fit test that refits with MASS::fitdistr.
# Only drawing and fitting are timed, and a fit that fails is not tried again.
# Arguments: counts.tsv simulations
arguments <- commandArgs(TRUE)
counts <- as.matrix(read.delim(arguments[1], row.names = 1, check.names = FALSE))
simulations <- as.integer(arguments[2])
fit <- function(x) tryCatch(suppressWarnings(MASS::fitdistr(x, "negative binomial")$estimate), error = function(e) NULL)

set.seed(0)
fits <- Filter(Negate(is.null), lapply(seq_len(nrow(counts)), function(row) fit(counts[row, ])))
seconds <- system.time(for (one in fits) for (i in seq_len(simulations))
  fit(rnbinom(ncol(counts), size = one[["size"]], mu = one[["mu"]]))
)[["elapsed"]]
cat("\n", seconds / (length(fits) * simulations), length(fits), "\n")
