"""The `local` provider: a model on this machine, served by llama.cpp."""
