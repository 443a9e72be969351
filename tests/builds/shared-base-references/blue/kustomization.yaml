namePrefix: blue-
resources: [../base]
