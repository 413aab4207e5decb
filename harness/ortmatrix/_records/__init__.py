"""Plain records that every other part shares. They import nothing from the rest of the package."""
