"""The path of MindSpore's optimizers, none of which rowkit provides."""
