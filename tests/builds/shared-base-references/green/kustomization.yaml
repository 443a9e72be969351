namePrefix: green-
resources: [../base]
configMapGenerator:
- {name: settings, behavior: merge, literals: [colour=green]}
