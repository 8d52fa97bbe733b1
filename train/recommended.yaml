# Our best guess at beating the paper: its U-TAE, for as many steps, with other inputs and loss.
# It has not been trained on the real release. docs/training.md gives the evidence that there is.
scaling: {s1: db, dem: relative, hand: log, era5: log, era5_land: log, glofas: log}
loss: cross_entropy+dice
class_weights: [1, 2]
scheduler: cosine
augment: [flip, rotate]
keep: f1
