resources: [base]
labels:
- pairs: {app: new, team: "1"}
