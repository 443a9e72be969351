resources: [../base]
namespace: first
