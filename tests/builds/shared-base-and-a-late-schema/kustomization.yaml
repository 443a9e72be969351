resources: [first, second, third, with-schema]
