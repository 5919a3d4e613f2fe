"""Level `word`, method `tuned`: a LoRA adapter, trained through the Head."""
