# Seconds for prevalence scores by R's own tests, one feature at a time, and then the scores.
# Arguments: counts.tsv, and how many of its last columns are controls
arguments <- commandArgs(TRUE)
counts <- as.matrix(read.delim(arguments[1], row.names = 1, check.names = FALSE))
blanks <- as.integer(arguments[2])
control <- seq_len(ncol(counts)) > ncol(counts) - blanks

score <- function(present) {
  if (sum(present) < 2) return(NaN)
  if (all(present)) return(0.5)
  cells <- table(factor(control, c(TRUE, FALSE)), factor(present, c(TRUE, FALSE)))
  if (all(outer(rowSums(cells), colSums(cells)) >= 5 * sum(cells))) return(prop.test(cells, alternative = "greater")$p.value)
  law <- list(cells[1, 1], sum(present), sum(!present), blanks)
  do.call(phyper, c(law, lower.tail = FALSE)) + do.call(dhyper, law) / 2
}
seconds <- system.time(scores <- apply(counts > 0, 1, score))[["elapsed"]]
cat("\n", seconds, format(scores, digits = 12), "\n")
