kind: Component
namespace: shop
configurations: [references.yaml]
secretGenerator:
- {name: login, envs: [login.txt]}
