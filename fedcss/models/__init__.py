"""Networks: backbones, encoders and heads, and the tensors that they are given."""
