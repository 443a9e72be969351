resources: [../base]
namespace: second
