executable('keys', 'keys.c', dependencies: roced_verbs_dep)
executable('count', 'count.c', dependencies: system_verbs)
