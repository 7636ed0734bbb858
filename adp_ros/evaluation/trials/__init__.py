"""Blind, paired trials on the live graph, with the operator as the judge."""
