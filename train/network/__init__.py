"""The networks, as parts that combine: an input, recurrent layers and a softmax."""
