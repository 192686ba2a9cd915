"""Sizes past which input is refused at once, before it exhausts memory or time.

The values are judgements, set well above ordinary use. docs/data.md lists them.
"""

CLASSES = 1_000
"""The most classes in a target. ImageNet fits, and a column with more is likely an identifier."""
CONCEPTS = 256
"""The most concepts in a sweep. Each needs its own probes, and every pair is compared."""
CONCEPT_VALUES = 100
"""The most values of one concept. More would leave too few rows in each group to measure it."""
DISCOVERED = 20
"""The most concepts that may be discovered without labels. A person must inspect each one."""
JOINT_GATE_CONCEPTS = 10
"""The most concepts whose subsets are searched jointly, since n concepts have 2**n subsets."""
MATRIX_SWEEPS = 500
"""The most sweeps that one spec may expand to. All of them are planned before any starts."""
COLUMNS = 20_000
"""The most columns in a table. Each column's type is inferred separately, which is slow."""
FEATURE_WIDTH = 65_536
"""The most features for each row. At this width, 4,000 rows already take a gigabyte."""
IMAGE_PIXELS = 80_000_000
"""The most pixels in an image file, just below Pillow's threshold for a decompression bomb."""
IMAGE_SIDE = 2_048
"""The largest side to resize images to. A batch of 32 such images takes 1.6 GB as floats."""
SPEC_BYTES = 1_000_000
"""The largest spec file. A larger one is probably a data file that was given by mistake."""
SPEC_DEPTH = 20
"""The deepest nesting in a spec. The limit also stops a structure that contains itself."""
SPEC_VALUES = 100_000
"""The most values in a spec. The limit stops YAML aliases that expand exponentially."""
