"""Exports a language model of Hugging Face's with a key-value cache, and samples from one."""
