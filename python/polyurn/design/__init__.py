"""From a formula and a sample table to a design matrix."""

from polyurn.design.formula import Formula
from polyurn.design.matrix import Design, Term
from polyurn.design.variables import Variable

__all__ = ["Design", "Formula", "Term", "Variable"]
