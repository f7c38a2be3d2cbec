"""The BSHA sampler of Zhao, Li and Zhu."""
