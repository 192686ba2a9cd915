# Predict income from the UCI Adult files as published, with sex suppressed.
# Becker and Kohavi 1996, doi:10.24432/C5XW20. Put adult.data and adult.test in data/adult/.
data:
  kind: table
  train: ../data/adult/adult.data
  test: ../data/adult/adult.test
  columns: [age, workclass, fnlwgt, education, education-num, marital-status, occupation,
            relationship, race, sex, capital-gain, capital-loss, hours-per-week, native-country,
            income]
  target: income
  drop: [fnlwgt]                  # a sampling weight, not a fact about the person
concepts:
  sex: suppress
objectives: [accuracy, leakage]
constraints:
  dp_gap: {max: 0.02}             # for 0.03 on new rows: validation's own error is about 0.01
search: {trials: 20}
