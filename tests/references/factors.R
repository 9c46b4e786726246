# Writes a sample table with R's kinds of factor, and times. Run from this folder.
arms <- rep(c("case", "control"), 6)
sheet <- data.frame(
  plain = factor(arms), ordered = ordered(arms), releveled = relevel(factor(rep(c("treated", "control"), 6)), "treated"),
  taken = as.POSIXct("2021-02-13 08:00", tz = "UTC") + 12 * 3600 * (0:11), row.names = paste0("s", 0:11)
)
saveRDS(sheet, "factors.rds")
