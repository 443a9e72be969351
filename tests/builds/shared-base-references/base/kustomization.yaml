resources: [objects.yaml]
configMapGenerator:
- {name: settings, literals: [colour=none, 'motto="<fast> & safe"']}
