"""Class prevalence estimation for `shares`: the fraction of a set of names that has each label.

Counting predictions is biased when the label distribution differs from the training data's.
`mixture` corrects for that label shift, and `estimate` applies it to each group of a large input.
"""
