# Writes the made-up study of tests/formats.py as R saves it. Run from this folder.
suppressMessages(library(phyloseq))
features <- c("007", "NA", "1.10")
samples <- c("01", "1", "1e3", "NA")
counts <- matrix(c(5L, 0L, 1L, 9L, 0L, 2L, 53L, 4L, 3L, 3L, 0L, 1L), 3, byrow = TRUE, dimnames = list(features, samples))
ranks <- matrix(c(rep("Bacteria", 3), "Firmicutes", NA, "Bacteroidota"), 3, dimnames = list(features, c("Kingdom", "Phylum")))
sheet <- data.frame(
  group = factor(c("b", "b", "a", NA), levels = c("b", "a")), ph = c(7, 6.5, NA, 5.25), day = c(1L, NA, 3L, 4L),
  site = c("Z\u00fcrich", "Bern", NA, "Bern"), row.names = samples
)
tree <- ape::read.tree(text = "((007:1,x:2):0.5,1.10:3);")
tree$tip.label[2] <- "NA"
sequences <- Biostrings::DNAStringSet(setNames(c("ACGT", "AACC", "GGTT"), features))
study <- phyloseq(otu_table(t(counts), taxa_are_rows = FALSE), tax_table(ranks), sample_data(sheet), tree, sequences)
saveRDS(study, "phyloseq.rds")
frame <- as.data.frame(counts)
save(counts, frame, ranks, tree, file = "tables.RData", compress = "xz")
