"""Statistics that know nothing of studies: multiplicity, tails, shrinkage, convergence and pooling."""
