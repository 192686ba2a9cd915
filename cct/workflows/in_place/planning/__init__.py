"""From a spec with `transfer: in_place` to a checked problem and its stored batches."""
