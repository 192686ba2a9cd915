"""Screens labelled concepts and proposes unlabelled ones, by quick linear fits before any trial."""
