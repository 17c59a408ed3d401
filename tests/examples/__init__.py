"""Scripts in the shape of datatrove's own examples, on small local data. None of them knows of rankmedic."""
