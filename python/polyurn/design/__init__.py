"""From a formula and a sample table to a design matrix."""

from polyurn.design.matrix import Design, Term
from polyurn.design.random_terms import RandomTerm
from polyurn.design.variables import Variable

__all__ = ["Design", "RandomTerm", "Term", "Variable"]
