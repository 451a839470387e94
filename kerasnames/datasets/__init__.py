"""Read labelled names, unify their label spellings, split them and audit their quality."""
