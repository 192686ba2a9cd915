"""What a sweep leaves in its folder. The journal is the truth; the rest is rebuilt from it."""
