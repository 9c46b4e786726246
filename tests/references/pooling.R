# Writes pooling.json: simulated estimates of five cohorts, some of them missing, and what metafor makes of them.
# Usage: Rscript pooling.R > pooling.json
suppressMessages({library(metafor); library(jsonlite)})
set.seed(1)
features <- 60
errors <- matrix(round(exp(rnorm(5 * features, -1, 0.4)), 3), 5)
estimates <- matrix(round(rnorm(5 * features, rep(rnorm(features), each = 5), sqrt(errors^2 + 0.3^2)), 3), 5)
estimates[1:3, 1:4] <- estimates[5, 5:12] <- NA
errors[is.na(estimates)] <- NA

each <- function(value, ...) sapply(1:features, function(feature) {
  known <- !is.na(estimates[, feature])
  as.numeric(value(rma(estimates[known, feature], sei = errors[known, feature], ...)))
})
at <- function(tau2) list(
  tau_squared = tau2, mean = each(coef, tau2 = tau2), std_error = each(function(fit) fit$se, tau2 = tau2),
  ln_likelihood = each(function(fit) logLik(fit, REML = TRUE), tau2 = tau2)
)
cat(toJSON(list(
  version = format(packageVersion("metafor")), estimates = estimates, std_errors = errors,
  known_tau = lapply(c(0, 0.09, 2), at),
  typical_variance = each(function(fit) fit$vt), i_squared = each(function(fit) fit$I2, method = "DL"),
  p_value_heterogeneity = each(function(fit) fit$QEp), reml_std_error = each(function(fit) fit$se)
), digits = 10, auto_unbox = TRUE, na = "null"))
