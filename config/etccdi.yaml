# The 27 ETCCDI indices for each year and cell. Change `files`, and run `cubetally run etccdi.yaml`.
# docs/time.md says where the definitions differ from those of xclim and climdex.

datasets:
  daily: &daily
    files: data/*.nc # daily tasmax, tasmin and pr of one model or product, in any number of files
    convert: false
    units: {tasmax: degC, tasmin: degC, pr: mm/day}
    attach:
      tx10: {table: tx_thresholds}
      tx90: {table: tx_thresholds}
      tn10: {table: tn_thresholds}
      tn90: {table: tn_thresholds}
      pr95: {table: pr_thresholds}
      pr99: {table: pr_thresholds}
    define:
      wet: pr >= 1
      wet_pr: if(wet, pr, 0)
      tg: (tasmax + tasmin) / 2
      january_to_june: time.month <= 6
      day: time.dayofyear + 0 * tg # missing where the temperature is, for `min_coverage`
      warm_spell: rolling_min(tg > 5, 6)
      # On the sixth day of a spell, the number of its first. 999 on all other days.
      start_north: fill(if(warm_spell and lag(january_to_june, 5), day - 5), 999)
      end_north: fill(if(rolling_min(tg < 5 and not january_to_june, 6), day - 5), 999)
      start_south: fill(if(warm_spell and not lag(january_to_june, 5), lag(day, 5)), 999)
      end_south: fill(if(rolling_min(tg < 5 and january_to_june, 6), day - 5), 999)
  daily_from_july:
    <<: *daily
    year_start: 7

tables:
  tx_thresholds:
    <<: &by_calendar_day
      from: daily
      select: &base_period {time: {min: 1961, max: 1990}}
      by: [time.dayofyear, lat, lon]
      window: {time.dayofyear: 5}
      formats: []
      plot: false
    columns:
      tx10: quantile(tasmax, 0.1, method='median_unbiased')
      tx90: quantile(tasmax, 0.9, method='median_unbiased')
  tn_thresholds:
    <<: *by_calendar_day
    columns:
      tn10: quantile(tasmin, 0.1, method='median_unbiased')
      tn90: quantile(tasmin, 0.9, method='median_unbiased')
  pr_thresholds:
    from: daily
    select: *base_period
    by: [lat, lon]
    formats: []
    plot: false
    columns:
      pr95: quantile(if(wet, pr), 0.95, method='median_unbiased')
      pr99: quantile(if(wet, pr), 0.99, method='median_unbiased')

  temperature:
    <<: &yearly
      from: daily
      by: [time.yearly, lat, lon]
      min_coverage: 0.958 # at most 15 days of a year may be missing
      formats: [netcdf]
    columns:
      fd: sum(tasmin < 0)
      su: sum(tasmax > 25)
      id: sum(tasmax < 0)
      tr: sum(tasmin > 20)
      txx: max(tasmax)
      tnx: max(tasmin)
      txn: min(tasmax)
      tnn: min(tasmin)
      tn10p: 100 * mean(tasmin < tn10)
      tx10p: 100 * mean(tasmax < tx10)
      tn90p: 100 * mean(tasmin > tn90)
      tx90p: 100 * mean(tasmax > tx90)
      wsdi: spell_steps(tasmax > tx90, 6)
      csdi: spell_steps(tasmin < tn10, 6)
      dtr: mean(tasmax - tasmin)
      gsl: maximum(minimum(min(end_north), max(day) + 1) - min(start_north), 0) # for the northern hemisphere
  growing_season_south:
    <<: *yearly
    from: daily_from_july
    columns:
      # From July to June: the days up to New Year, and those after it.
      gsl: >-
        if(min(start_south) < 999,
           max(day) - min(start_south) + minimum(min(end_south), max(day * january_to_june) + 1), 0)
  precipitation:
    <<: *yearly
    columns:
      rx1day: max(pr)
      rx5day: max(rolling_sum(pr, 5))
      sdii: sum(wet_pr) / sum(wet)
      r10mm: sum(pr >= 10)
      r20mm: sum(pr >= 20)
      r1mm: sum(wet) # Rnnmm, with nn at 1
      cdd: longest_spell(not wet)
      cwd: longest_spell(wet)
      r95ptot: sum(if(pr > pr95, wet_pr, 0))
      r99ptot: sum(if(pr > pr99, wet_pr, 0))
      prcptot: sum(wet_pr)
