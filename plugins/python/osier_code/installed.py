"""For a node with `config.packages`, the builder adds an import of each of them here."""
