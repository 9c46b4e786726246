"""Studies in memory: ids, tables, trees and lineages, and how they are joined."""
