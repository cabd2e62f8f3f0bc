"""The functions that every cell can call. `_install_helpers` in main_loop.py lists them."""
