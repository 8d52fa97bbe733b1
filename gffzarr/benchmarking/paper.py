"""Tables 2 and 3 of the GFF paper, as printed: mean and standard deviation over five folds."""

SOURCE = "Off to new Shores: A Dataset & Benchmark for (near-)coastal Flood Inundation Forecasting"
TITLES = {
    "utae": "U-TAE",
    "lstm": "LSTM U-Net",
    "conv3d": "3DConv U-Net",
    "maxvit": "MaxViT U-Net",
    "logistic": "Logistic regression",
    "utae-glofas": "U-TAE GloFAS",
}
METRICS = ("f1", "f1_background", "f1_water")
# By stratum and model, in the order of METRICS.
SCORES = {
    "overall": {
        "utae": ((0.77, 0.04), (0.97, 0.00), (0.57, 0.07)),
        "lstm": ((0.76, 0.04), (0.97, 0.00), (0.55, 0.08)),
        "conv3d": ((0.76, 0.04), (0.97, 0.01), (0.54, 0.08)),
        "maxvit": ((0.75, 0.03), (0.96, 0.01), (0.53, 0.06)),
        "logistic": ((0.66, 0.04), (0.93, 0.02), (0.40, 0.07)),
        "utae-glofas": ((0.76, 0.05), (0.97, 0.00), (0.55, 0.08)),
    },
    "kurosiwo": {
        "utae": ((0.72, 0.02), (0.97, 0.01), (0.48, 0.05)),
        "lstm": ((0.73, 0.03), (0.97, 0.01), (0.50, 0.07)),
        "conv3d": ((0.70, 0.08), (0.97, 0.02), (0.43, 0.16)),
        "maxvit": ((0.73, 0.05), (0.98, 0.01), (0.49, 0.09)),
        "logistic": ((0.65, 0.10), (0.94, 0.04), (0.36, 0.16)),
        "utae-glofas": ((0.73, 0.05), (0.97, 0.01), (0.49, 0.10)),
    },
    "coastal": {
        "utae": ((0.80, 0.06), (0.95, 0.02), (0.65, 0.11)),
        "lstm": ((0.78, 0.07), (0.94, 0.03), (0.63, 0.11)),
        "conv3d": ((0.80, 0.08), (0.95, 0.02), (0.65, 0.09)),
        "maxvit": ((0.78, 0.06), (0.94, 0.03), (0.63, 0.10)),
        "logistic": ((0.73, 0.04), (0.92, 0.02), (0.54, 0.06)),
        "utae-glofas": ((0.78, 0.08), (0.95, 0.02), (0.62, 0.10)),
    },
    "inland": {
        "utae": ((0.76, 0.03), (0.98, 0.00), (0.55, 0.07)),
        "lstm": ((0.75, 0.04), (0.97, 0.00), (0.53, 0.07)),
        "conv3d": ((0.74, 0.04), (0.97, 0.01), (0.50, 0.09)),
        "maxvit": ((0.74, 0.03), (0.97, 0.01), (0.50, 0.06)),
        "logistic": ((0.65, 0.05), (0.93, 0.02), (0.36, 0.09)),
        "utae-glofas": ((0.75, 0.04), (0.97, 0.00), (0.52, 0.09)),
    },
}
