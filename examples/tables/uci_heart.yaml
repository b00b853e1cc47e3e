# The four `processed.*.data` files of the UCI heart disease data, which have no header row.
header: [age, sex, cp, trestbps, chol, fbs, restecg, thalach, exang, oldpeak, slope, ca, thal, num]
label: num
threshold: 0
classes: [healthy, disease]
quasi: [age, sex]
columns:
  age: {range: [25, 80]}
  sex: {categories: [0, 1]}
  cp: {categories: [1, 2, 3, 4]}
  trestbps: {range: [80, 200], missing: [0]}
  chol: {range: [100, 400], missing: [0]}
  fbs: {categories: [0, 1]}
  restecg: {categories: [0, 1, 2]}
  thalach: {range: [60, 210]}
  exang: {categories: [0, 1]}
  oldpeak: {range: [-2, 4]}
  slope: {categories: [1, 2, 3]}
  ca: {categories: [0, 1, 2, 3]}
  thal: {categories: [3, 6, 7]}
