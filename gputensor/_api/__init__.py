"""The functions of the Array API standard, by its chapters. They check and promote, then call primitives."""
