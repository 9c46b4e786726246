"""What every result offers: its table, its settings, its files, and saving and loading."""
