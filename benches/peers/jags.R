# The paper's model with an inverse gamma prior, in its centred form, on one chain of JAGS.
# Prints the seconds of sampling, without compiling or burn-in, and writes the draws of the effects.
# Arguments: counts.tsv samples.tsv draws output.tsv
suppressMessages(library(rjags))
arguments <- commandArgs(TRUE)
y <- as.matrix(read.delim(arguments[1], row.names = 1, check.names = FALSE))
group <- as.integer(factor(read.delim(arguments[2])$group)) - 1.5
model <- "model {
  for (i in 1:m) {
    for (j in 1:n) {
      y[i, j] ~ dpois(exp(z[i, j] + offset[j]))
      z[i, j] ~ dnorm(alpha[i] + beta[i] * group[j], precision[i])
    }
    alpha[i] ~ dnorm(0, 0.01)
    beta[i] ~ dnorm(0, 0.01)
    precision[i] ~ dgamma(shape, rate)
  }
  shape ~ dunif(0, 50)
  rate ~ dunif(0, 1000)
}"
offset <- log(colSums(y))
z <- sweep(log(y + 0.5), 2, offset)
start <- list(z = z, alpha = rowMeans(z), shape = 1, rate = 0.1, .RNG.name = "base::Mersenne-Twister", .RNG.seed = 1)
data <- list(y = y, group = group, offset = offset, m = nrow(y), n = ncol(y))
fit <- jags.model(textConnection(model), data, start, n.adapt = 300, quiet = TRUE)
seconds <- system.time(
  draws <- coda.samples(fit, c("beta", "shape", "rate"), as.integer(arguments[3]), progress.bar = "none")
)[["elapsed"]]
write.table(draws[[1]], arguments[4], sep = "\t", quote = FALSE, row.names = FALSE)
cat("\n", seconds, "\n")
