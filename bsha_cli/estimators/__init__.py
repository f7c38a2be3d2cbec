"""The methods of `bsha estimate` that serve every design. `declarations.estimators` lists them all."""
