# The paper's U-TAE with scaled inputs.
scaling: {s1: db, dem: relative, hand: log, era5: log, era5_land: log, glofas: log}
