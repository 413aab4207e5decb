"""How each runtime is installed and how its worker is started."""
