"""Reinforcement-learning methods, and the loop that trains them."""

METHODS = {
    "sac": "smerl.agents.methods.sac:Sac",
    "smerl": "smerl.agents.methods.smerl:Smerl",
    "restarts": "smerl.agents.methods.restarts:Restarts",
    "domino": "smerl.agents.methods.domino:Domino",
    "sac-latent": "smerl.agents.methods.sac_latent:SacLatent",
    "sac-diayn": "smerl.agents.methods.sac_diayn:SacDiayn",
    "diayn": "smerl.agents.methods.diayn:Diayn",
    "sac-set": "smerl.agents.methods.sac_set:SacSet",
    "domain-randomization": "smerl.agents.methods.domain_randomization:DomainRandomization",
    "rarl": "smerl.agents.methods.rarl:Rarl",
}

OFFLINE_METHODS = {
    "bc": "smerl.agents.offline.methods.bc:Bc",
    "td3-bc": "smerl.agents.offline.methods.td3:Td3Bc",
    "iql": "smerl.agents.offline.methods.iql:Iql",
    "cql": "smerl.agents.offline.methods.cql:Cql",
    "iql-mixture": "smerl.agents.offline.methods.iql_mixture:IqlMixture",
    "offline-td3": "smerl.agents.offline.methods.td3:Td3",
}
