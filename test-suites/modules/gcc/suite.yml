name: GCC
aliases: [GCCcore]
