resources: [../base]
namespace: third
