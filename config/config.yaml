# The bundled example: `snakemake --cores all` runs it when no other config is given, and creates example-data/.
# For your own files, start from `cubetally init 'data/*.nc' > my.yaml`. config/README.md explains every key.

datasets:
  # Simulated radio interference, in the layout of the MeerKAT telescope's archive: a Zarr store per observation.
  # `master` counts the flagged samples and `counter` all samples, by hour, frequency, baseline and direction.
  rfi:
    files: example-data/occupancy/*.zarr
    group: arr

  # Annual mean air temperature over North America, 1860-2099, from the Met Office Unified Model under two
  # emission scenarios. From the iris-sample-data package: British Crown copyright, Open Government Licence.
  climate:
    files: example-data/climate/*.nc # netCDF is converted to Zarr, in results/zarr/
    labels: "{scenario}_north_america.nc" # part of each file's name becomes a key
    rename: {air_temperature: tas}
    units: {tas: degC} # the files hold kelvin

groupings:
  band:
    subsets:
      tv: {frequency: {min: 470e6, max: 854e6}}
      gsm: {frequency: {min: 925e6, max: 960e6}}

# Everything that `by` does not name is reduced, files included.
tables:
  # From which direction does the interference come? Drawn as a sky plot for each band.
  sky:
    from: rfi
    by: [band, azimuth, elevation]
    columns:
      probability: sum(master) / sum(counter)
    plot: {log: true}

  # A table over another table's rows gives statistics of statistics.
  sky_summary:
    from: sky
    by: [band]
    columns:
      quietest: min(probability)
      typical: median(probability)
      worst: max(probability)

  spectrum:
    from: rfi
    by: [frequency]
    columns:
      probability: sum(master) / sum(counter)

  # A time series for each scenario. Cells count by their area, and years follow the model's 360-day calendar.
  temperature:
    from: climate
    by: [scenario, time.year]
    weights: area
    columns:
      mean: mean(tas)

  # A map for each scenario: the least-squares trend of each cell, in degrees per century.
  warming:
    from: climate
    select: {time: {min: 2000, max: 2099}}
    by: [scenario, lat, lon]
    columns:
      per_century: 100 * slope(tas, time)
    formats: [csv, parquet, netcdf]

  # Without `columns`, a table has the count, missing, min, max, mean and std of every variable.
  climate_summary:
    from: climate
    by: [scenario]
