"""Index arithmetic: which samples make up which step, on which rank."""
