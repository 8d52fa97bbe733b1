# U-TAE on the bands that ECMWF's open IFS forecasts have, so that `forecast` needs no login.
# They lack potential evaporation, and have snow only from 2025-11-20.
model: utae
bands:
  era5_land:
    - dewpoint_temperature_2m
    - temperature_2m
    - volumetric_soil_water_layer_1
    - volumetric_soil_water_layer_2
    - volumetric_soil_water_layer_3
    - volumetric_soil_water_layer_4
    - surface_net_solar_radiation_sum
    - surface_net_thermal_radiation_sum
    - u_component_of_wind_10m
    - v_component_of_wind_10m
    - surface_pressure
    - total_precipitation_sum
